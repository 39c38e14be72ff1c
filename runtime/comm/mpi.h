// Open MPI, loaded at run time. A build without its headers has the same functions, which say so.
//
// Only the start and the end block. Two threads may use it at once, each on its own channel.
#ifndef SHARDC_RUNTIME_COMM_MPI_H
#define SHARDC_RUNTIME_COMM_MPI_H

#include "runtime/comm/launcher.h"

typedef struct Mpi Mpi;
typedef void *MpiRequest; // NULL once it is done
typedef enum { CHANNEL_JOB, CHANNEL_TENSORS } MpiChannel;

// For `doctor`: gives a line, or throws with the way to get it.
const char *mpi_describe(Context *context);
Mpi *mpi_load(Context *context);
// Waits for all ranks. A process can start MPI only once; it is left alone if the program has started it.
void mpi_start(Context *context, Mpi *mpi, const Placing *placing);
void mpi_finish(const Mpi *mpi);

// Messages between two ranks on one channel keep their order.
MpiRequest mpi_send(Context *context, const Mpi *mpi, MpiChannel channel, int peer, const void *bytes,
                    int length);
MpiRequest mpi_receive(Context *context, const Mpi *mpi, MpiChannel channel, int peer, void *bytes,
                       int length);
bool mpi_is_done(Context *context, const Mpi *mpi, MpiRequest *request);
// Whether a message waits for mpi_receive.
bool mpi_probe(Context *context, const Mpi *mpi, MpiChannel channel, int *peer, int *length);

#endif
