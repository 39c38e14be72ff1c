#include "support/access.h"

#include <errno.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

// A new file may have inherited a list from its folder that the model does not have.
static bool copy_list(int descriptor, const char *model, const char *name) {
    char list[XATTR_SIZE_MAX];
    ssize_t length = getxattr(model, name, list, sizeof list);
    if (length >= 0)
        return fsetxattr(descriptor, name, list, (size_t)length, 0) == 0;
    if (errno == ENOTSUP)
        return true;
    return errno == ENODATA && (fremovexattr(descriptor, name) == 0 || errno == ENODATA);
}

bool copy_access(int descriptor, const char *model) {
    struct stat old;
    if (stat(model, &old) != 0)
        return false;
    bool is_folder = S_ISDIR(old.st_mode), has_owner = fchown(descriptor, old.st_uid, (gid_t)-1) == 0,
         has_groups = fchown(descriptor, (uid_t)-1, old.st_gid) == 0 &&
                      copy_list(descriptor, model, "system.posix_acl_access") &&
                      (!is_folder || copy_list(descriptor, model, "system.posix_acl_default"));
    mode_t mode = old.st_mode & (is_folder ? ALLPERMS : ACCESSPERMS);
    // Another group gets no more than everyone had.
    if (!has_groups)
        mode &= (mode_t)~S_IRWXG | (mode & S_IRWXO) << 3;
    return fchmod(descriptor, mode) == 0 && has_owner && has_groups;
}
