paper: srcpo
title: Limits on spectral risk in tabular problems
captions:
  spectra: >-
    The paper's Figures 1 and 6. Each spectrum weights the quantiles of a cost; the steps are the nearest spectrum with a
    few levels.
  "*/plans":
  "*/convergence": The progress of tabular SRCPO, beside the exact solver's answer.
  "*/frontier": The best reward within a limit on the risk of a cost, as that limit varies, for each spectrum.
  routes: >-
    Expected visits to each cell of the hazard grid, by the best policy under each limit. A limit on the tail of the cost
    leads to another route than a limit on its mean.
