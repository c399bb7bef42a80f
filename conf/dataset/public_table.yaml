# One of the tables of conf/suite, whose files there give each one's label and credit.
defaults:
  - table
  - _self_

_target_: uqbench.data.PublicTable
file: ???  # such as sonar
path: ""
download: true
