# LaLonde's job-training experiment with survey controls; scored by policy risk
name: jobs
root: null
realizations: 1-10
