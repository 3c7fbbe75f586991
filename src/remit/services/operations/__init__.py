"""What people and outside agents ask for. Each is `(tx, actor, input) -> view`."""
