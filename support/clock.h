#ifndef SHARDC_SUPPORT_CLOCK_H
#define SHARDC_SUPPORT_CLOCK_H

#include <time.h>

double monotonic_seconds(void);
// The processor time that the calling thread has used.
double thread_seconds(void);

struct timespec timespec_of(double seconds);
void sleep_seconds(double seconds);

#endif
