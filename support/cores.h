#ifndef SHARDC_SUPPORT_CORES_H
#define SHARDC_SUPPORT_CORES_H

// The cores that this process may run on.
int available_cores(void);

#endif
