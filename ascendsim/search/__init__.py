"""The gate and the fuzzer search one space of configurations. Coverage steers both."""
