#include "runtime/comm/job.h"

#include "support/library.h"

#include <mpi.h>

#define MPI_FUNCTIONS(X)       \
    X(MPI_Comm_dup)            \
    X(MPI_Comm_free)           \
    X(MPI_Comm_rank)           \
    X(MPI_Comm_set_errhandler) \
    X(MPI_Comm_size)           \
    X(MPI_Error_string)        \
    X(MPI_Finalize)            \
    X(MPI_Finalized)           \
    X(MPI_Get_count)           \
    X(MPI_Get_library_version) \
    X(MPI_Init_thread)         \
    X(MPI_Initialized)         \
    X(MPI_Iprobe)              \
    X(MPI_Irecv)               \
    X(MPI_Isend)               \
    X(MPI_Query_thread)        \
    X(MPI_Test)

struct Mpi {
    MPI_FUNCTIONS(LIBRARY_POINTER)
    const char *path;
    MPI_Datatype byte;
    MPI_Comm ranks; // apart from any that an embedding program uses
    bool started_here;
};

#define MPI_SYMBOL(name) LIBRARY_SYMBOL(Mpi, name)

Mpi *mpi_load(Context *context) {
    static const LibrarySymbol symbols[] = {MPI_FUNCTIONS(MPI_SYMBOL)};
    static const char *const files[] = {"libmpi.so.40", NULL};
    const char *advice =
        "install Open MPI 3 or later (the package openmpi-bin), and have it in LD_LIBRARY_PATH";
    Mpi *mpi = NEW(context, Mpi);
    mpi->path = library_load(context, &(Library){"Open MPI", advice, files, symbols, COUNT_OF(symbols)}, mpi);
    return mpi;
}

// Open MPI's constant handles are the addresses of its variables.
static void *find_handle(Context *context, const Mpi *mpi, const char *name) {
    void *handle = library_symbol_in_use(mpi->path, name);
    if (!handle)
        throw_error(context, "Open MPI (%s) lacks %s", mpi->path, name);
    return handle;
}

static void check(Context *context, const Mpi *mpi, const char *call, int result) {
    char text[MPI_MAX_ERROR_STRING] = "";
    if (result == MPI_SUCCESS)
        return;
    mpi->MPI_Error_string(result, text, &(int){0});
    throw_error(context, "%s failed: %s", call, text);
}

#define MPI_CALL(function, ...) check(context, mpi, #function, mpi->function(__VA_ARGS__))

const char *mpi_describe(Context *context) {
    const Mpi *mpi = mpi_load(context);
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    MPI_CALL(MPI_Get_library_version, version, &(int){0});
    return format_string(context, "%.*s (%s)", (int)strcspn(version, ","), version, mpi->path);
}

static void initialize(Context *context, Mpi *mpi) {
    int started = 0, ended = 0, level = 0;
    MPI_CALL(MPI_Initialized, &started);
    MPI_CALL(MPI_Finalized, &ended);
    if (ended)
        throw_error(context, "MPI has ended in this process, which can join only one job");
    if (!started) {
        sigset_t usual = block_interrupts();
        signal_handlers_save();
        int result = mpi->MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
        signal_handlers_restore();
        pthread_sigmask(SIG_SETMASK, &usual, NULL);
        check(context, mpi, "MPI_Init_thread", result);
    }
    mpi->started_here = !started;
    MPI_CALL(MPI_Query_thread, &level);
    if (level < MPI_THREAD_MULTIPLE)
        throw_error(context, "shardc needs MPI_THREAD_MULTIPLE, and %s was built or started without it",
                    mpi->path);
}

void mpi_start(Context *context, Mpi *mpi, const Placing *placing) {
    initialize(context, mpi);
    mpi->byte = find_handle(context, mpi, "ompi_mpi_byte");
    int rank = 0, size = 0;
    MPI_CALL(MPI_Comm_dup, find_handle(context, mpi, "ompi_mpi_comm_world"), &mpi->ranks);
    MPI_CALL(MPI_Comm_set_errhandler, mpi->ranks, find_handle(context, mpi, "ompi_mpi_errors_return"));
    MPI_CALL(MPI_Comm_rank, mpi->ranks, &rank);
    MPI_CALL(MPI_Comm_size, mpi->ranks, &size);
    if (rank != placing->rank || size != placing->size)
        throw_error(context,
                    "%s makes this rank %d of %d, but MPI makes it rank %d of %d; is %s the launcher's MPI?",
                    placing->launcher, placing->rank, placing->size, rank, size, mpi->path);
}

void mpi_finish(const Mpi *mpi) {
    if (mpi->ranks)
        mpi->MPI_Comm_free(&(MPI_Comm){mpi->ranks});
    if (mpi->started_here)
        mpi->MPI_Finalize();
}

MpiRequest mpi_send(Context *context, const Mpi *mpi, MpiChannel channel, int peer, const void *bytes,
                    int length) {
    MPI_Request request = NULL;
    MPI_CALL(MPI_Isend, bytes, length, mpi->byte, peer, (int)channel, mpi->ranks, &request);
    return request;
}

MpiRequest mpi_receive(Context *context, const Mpi *mpi, MpiChannel channel, int peer, void *bytes,
                       int length) {
    MPI_Request request = NULL;
    MPI_CALL(MPI_Irecv, bytes, length, mpi->byte, peer, (int)channel, mpi->ranks, &request);
    return request;
}

bool mpi_is_done(Context *context, const Mpi *mpi, MpiRequest *request) {
    int done = !*request;
    if (!done)
        MPI_CALL(MPI_Test, &(MPI_Request){*request}, &done, MPI_STATUS_IGNORE);
    if (done)
        *request = NULL;
    return done;
}

bool mpi_probe(Context *context, const Mpi *mpi, MpiChannel channel, int *peer, int *length) {
    int found = 0;
    MPI_Status status;
    MPI_CALL(MPI_Iprobe, MPI_ANY_SOURCE, (int)channel, mpi->ranks, &found, &status);
    if (!found)
        return false;
    *peer = status.MPI_SOURCE;
    MPI_CALL(MPI_Get_count, &status, mpi->byte, length);
    return true;
}
