"""The study `reward_free`: the experiment of Ni, Liu and Lai (2024), and our measurements on their grid."""
