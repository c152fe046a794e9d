"""Sets a process up for `rendering.mode`, takes frames from envs, and proves that they are real."""
