// For a test that is linked with --wrap=NAME: the call fails whenever the test's own fails() says so.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
#define WRAP(Result, name, parameters, arguments)              \
    Result __real_##name parameters, __wrap_##name parameters; \
    Result __wrap_##name parameters {                          \
        return fails() ? -1 : __real_##name arguments;         \
    }
// NOLINTEND(bugprone-reserved-identifier)
