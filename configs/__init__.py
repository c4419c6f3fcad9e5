"""The defaults, as YAML files. Installed, this folder is `ite_nets.configs`."""
