"""Problems with no horizon: discounted ones, and those that run until they end."""
