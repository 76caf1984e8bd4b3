paper: srcpo
title: The default learner on other people's environments
