// Stands in for MPI in a build without Open MPI's headers.
#include "runtime/comm/job.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

static _Noreturn void refuse(Context *context) {
    throw_error(
        context,
        "this shardc was built without Open MPI's headers; install libopenmpi-dev, and build it again");
}

const char *mpi_describe(Context *context) {
    refuse(context);
}

Mpi *mpi_load(Context *context) {
    refuse(context);
}

void mpi_start(Context *context, Mpi *mpi, const Placing *placing) {
    refuse(context);
}

void mpi_finish(const Mpi *mpi) {
}

MpiRequest mpi_send(Context *context, const Mpi *mpi, MpiChannel channel, int peer, const void *bytes,
                    int length) {
    refuse(context);
}

MpiRequest mpi_receive(Context *context, const Mpi *mpi, MpiChannel channel, int peer, void *bytes,
                       int length) {
    refuse(context);
}

bool mpi_is_done(Context *context, const Mpi *mpi, MpiRequest *request) {
    refuse(context);
}

bool mpi_probe(Context *context, const Mpi *mpi, MpiChannel channel, int *peer, int *length) {
    refuse(context);
}
// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
