"""The public classes that need both the runner and the fuzzer."""
