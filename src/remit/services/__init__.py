"""The rules of Remit, as functions on a transaction. Each package imports only from those below it."""
