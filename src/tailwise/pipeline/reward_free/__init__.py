"""The jobs of reward-free planning: explore → transitions → plan → evaluate → tables and plots."""
