"""k-means: seeding, Lloyd, mini-batches and relocation, each written once for every backend."""
