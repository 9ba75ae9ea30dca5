"""One request's guarded state, and the masks for a batch or for a batch of draft trees."""
