"""The main process of a worker. It owns the simulators and never imports one."""
