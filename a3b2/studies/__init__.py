"""The studies of A3B2. They build on the engine, which knows nothing of them."""
