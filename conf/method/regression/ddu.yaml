defaults:
  - /method/ddu@_here_
  - _self_

_target_: uqbench.methods.regression.DDU
search_space:
  probabilities:
    temperature: null  # it has none here
