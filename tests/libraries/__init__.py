"""These tests run other libraries under `accelerate`, and `make test-libraries` installs those."""
