paper: srcpo
title: The shipped policies
captions:
  summary:
  "*.gif": The shipped policy, at the start of its first evaluation episode.
  "*": Reward, and each cost's risk and rate, over training, for each seed. Dashes are the limits.
