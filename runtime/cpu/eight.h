// Eight floats at any address, as a vector.
#ifndef SHARDC_RUNTIME_CPU_EIGHT_H
#define SHARDC_RUNTIME_CPU_EIGHT_H

typedef float Eight __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float)), may_alias));

// Indices from 8 pick from `b`.
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) \
    __builtin_shuffle(a, b, (int __attribute__((vector_size(sizeof(Eight))))){__VA_ARGS__})
#endif

#endif
