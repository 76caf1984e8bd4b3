"""The study `problems`: explore → transitions → plan → evaluate, for any problem."""
