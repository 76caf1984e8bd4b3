paper: srcpo
title: On the real Safety-Gymnasium
captions:
  comparison:
