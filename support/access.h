// Who may read and write a file.
#ifndef SHARDC_SUPPORT_ACCESS_H
#define SHARDC_SUPPORT_ACCESS_H

#include <stdbool.h>

// Gives an open file or folder the owner, group, mode and access lists of `model`. False if it could not get
// them all; it is then no less private than `model`, provided that it was made for its owner alone.
bool copy_access(int descriptor, const char *model);

#endif
