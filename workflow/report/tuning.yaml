paper: srcpo
title: Tuning each method
