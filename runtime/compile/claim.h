// Lets one of the processes that need the same file make it, while the others wait.
//
// A claim is a file that is created exclusively, and that its holder keeps touching. That needs neither
// locks, which some shared file systems lack or keep to one host, nor equal clocks. A claim only saves work,
// so whenever one cannot be had, the caller goes on without.
#ifndef SHARDC_RUNTIME_COMPILE_CLAIM_H
#define SHARDC_RUNTIME_COMPILE_CLAIM_H

#include "support/context.h"

#define CLAIM_SUFFIX ".claim" // a number follows

typedef struct {
    double silent; // seconds for which a holder may give no sign of life
    double most;   // seconds for which any one holder is waited for
} Patience;

// Returns when this process holds the claim on `path`, which ends with the context, or when another has let
// go of it. Either way, the file may be there by then. Claims lie beside it, as `path` with the suffix.
void claim_or_wait(Context *context, const char *path, Patience patience);

#endif
