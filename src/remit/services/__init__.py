"""Operations. Each takes a transaction and an actor, and serves every interface."""
