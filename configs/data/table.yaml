# Your own file. Values are taken exactly as typed; docs/tables.md is the reference.
name: table
path: null         # CSV or TSV (also compressed), Parquet, Excel or Stata
treatment: null    # the column of arms
outcome: null      # the column that the treatment may change
features: null     # columns recorded before treatment: [a,b], ranges such as a..f, all or none
exclude: null      # columns to take out of the features
control: null      # the arm to compare with, unless it is plain (0, false, no, control)
id: null           # the column that names each row in effects.csv
weights: null      # a column of sampling weights
clusters: null     # a column of groups whose rows are not independent
strata: null       # a column of blocks, centres or pairs within which arms were assigned
counts: null       # a column that says how many people each row stands for
propensity: null   # known assignment probabilities: a constant, a column, or [arm:value,...]
compare: null      # a column of another model's scores to set against ours; never a feature
categorical: null  # numeric columns that hold codes; may include the outcome
missing: null      # codes that mean a gap: [-99,unknown], or age:99 for one column
recode: null       # what cells of the outcome stand for: [-:0], or [99:99] if 99 is a true value
event: null        # the outcome values that count as 1
sheet: null        # the workbook's sheet, where several fit
dates: null        # dmy or mdy, where the file does not show which
decimal: null      # point or comma, where the file does not show which
encoding: null     # of a text file, where detection gets it wrong
