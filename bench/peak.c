// The floor's side of a benchmark. For each line on stdin, it answers with the most flops a second and the
// most bytes read a second that the cores it may use reach together. It is built for this very CPU.
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

// Enough independent sums to fill every FMA unit, and few enough to stay in registers.
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, SUMS = 24 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32, SUMS = 12 };
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, SUMS = 24 };
#else
enum { VECTOR_BYTES = 16, SUMS = 12 };
#endif
enum { LANES = VECTOR_BYTES / sizeof(float), FMA_ROUNDS = 1 << 20, FMA_TRIALS = 8 };
enum { READ_BYTES = 256 << 20, MOST_STREAMS = 16, PREFETCH_BYTES = 2048 }; // of each core

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));

typedef struct {
    int core;
    Vector *memory;
    int streams; // 0 multiplies instead
    int prefetch_bytes;
    pthread_barrier_t *start;
    pthread_t thread;
    double began, ended;
    Vector result; // keeps the work from being optimised away
} Share;

static void must(int succeeded, const char *action) {
    if (!succeeded) {
        fprintf(stderr, "bench-peak: cannot %s\n", action);
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static Vector multiply(const Vector *operands) {
    Vector sums[SUMS], factor = operands[SUMS], term = operands[SUMS + 1];
#pragma GCC unroll 32
    for (int i = 0; i < SUMS; i++)
        sums[i] = operands[i];
    for (int round = 0; round < FMA_ROUNDS; round++) {
#pragma GCC unroll 32
        for (int i = 0; i < SUMS; i++)
            sums[i] = sums[i] * factor + term;
    }
#pragma GCC unroll 32
    for (int i = 0; i < SUMS; i++)
        term += sums[i];
    return term;
}

// The streams are a little shorter than their share, which keeps them out of each other's cache sets.
static int64_t stream_vectors(int streams) {
    return (READ_BYTES / streams - 4096 - 256) / VECTOR_BYTES;
}

static Vector read_memory(const Vector *memory, int streams, int prefetch_bytes) {
    int64_t length = stream_vectors(streams);
    Vector sum = {0};
    for (int64_t i = 0; i < length; i += 4)
        for (int stream = 0; stream < streams; stream++) {
            const Vector *next = memory + stream * length + i;
            for (int line = 0; prefetch_bytes && line < 4 * VECTOR_BYTES; line += 64)
                __builtin_prefetch((const char *)next + prefetch_bytes + line);
            sum += (next[0] + next[1]) + (next[2] + next[3]);
        }
    return sum;
}

static void *work(void *argument) {
    Share *share = argument;
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(share->core, &own);
    must(sched_setaffinity(0, sizeof own, &own) == 0, "take a core");
    pthread_barrier_wait(share->start);
    share->began = now();
    share->result = share->streams ? read_memory(share->memory, share->streams, share->prefetch_bytes)
                                   : multiply(share->memory);
    share->ended = now();
    return NULL;
}

// From the first core's start to the last one's end.
static double seconds_together(Share *shares, int cores, int streams, int prefetch_bytes) {
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, (unsigned)cores);
    for (Share *share = shares; share < shares + cores; share++) {
        share->streams = streams, share->prefetch_bytes = prefetch_bytes, share->start = &start;
        must(pthread_create(&share->thread, NULL, work, share) == 0, "start a thread");
    }
    double began = INFINITY, ended = 0;
    for (Share *share = shares; share < shares + cores; share++) {
        pthread_join(share->thread, NULL);
        began = fmin(began, share->began), ended = fmax(ended, share->ended);
    }
    pthread_barrier_destroy(&start);
    return ended - began;
}

static Vector *filled_memory(void) {
    float *memory = mmap(NULL, READ_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(memory != MAP_FAILED, "allocate memory");
    madvise(memory, READ_BYTES, MADV_HUGEPAGE);
    for (size_t i = 0; i < READ_BYTES / sizeof *memory; i++)
        memory[i] = 0.5F;
    return (Vector *)memory;
}

int main(void) {
    static Share shares[CPU_SETSIZE];
    cpu_set_t allowed;
    int cores = 0;
    must(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "list the cores");
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed))
            shares[cores++] = (Share){core, filled_memory(), .streams = 0};
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        double flops = 0, bytes = 0;
        for (int trial = 0; trial < FMA_TRIALS; trial++)
            flops = fmax(flops, 2.0 * LANES * SUMS * FMA_ROUNDS / seconds_together(shares, cores, 0, 0));
        for (int streams = 1; streams <= MOST_STREAMS; streams *= 2)
            for (int ahead = 0; ahead <= PREFETCH_BYTES; ahead += PREFETCH_BYTES) {
                double read = (double)(streams * stream_vectors(streams) * VECTOR_BYTES);
                bytes = fmax(bytes, read / seconds_together(shares, cores, streams, ahead));
            }
        printf("%.0f %.0f\n", cores * flops, cores * bytes);
        fflush(stdout);
    }
    return 0;
}
