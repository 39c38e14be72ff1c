#include "runtime/compile/environments.h"

#include "support/folder.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SETTINGS_BYTES = 1 << 16 };

Names variable_entries(Context *context, const char *variable) {
    Names entries = {0};
    const char *value = secure_getenv(variable);
    char *rest = format_string(context, "%s", value ? value : "");
    for (const char *entry; (entry = strsep(&rest, ":"));)
        if (entry[0])
            VEC_PUSH(context, &entries, entry);
    return entries;
}

static void free_matches(void *matches) {
    globfree(matches);
}

Names paths_matching(Context *context, const char *folder, const char *pattern) {
    Text whole = {.context = context};
    for (const char *letter = folder; *letter; letter++)
        text_printf(&whole, "%s%c", strchr("\\*?[{", *letter) ? "\\" : "", *letter);
    text_printf(&whole, "/%s", pattern);
    glob_t *matches = NEW(context, glob_t);
    defer(context, free_matches, matches);
    if (glob(text_string(&whole), GLOB_BRACE, NULL, matches) == GLOB_NOSPACE)
        throw_error(context, "out of memory");
    return (Names){(const char **)matches->gl_pathv, (int)matches->gl_pathc, (int)matches->gl_pathc};
}

static bool may_search(const char *folder) {
    const mode_t shared = S_ISVTX | S_IWOTH;
    struct stat status;
    return folder && folder[0] == '/' && stat(folder, &status) == 0 && (status.st_mode & shared) != shared;
}

static void add_site(Context *context, SearchFolders *places, const char *site) {
    if (may_search(site))
        VEC_PUSH(context, places, (SearchFolder){site, true});
}

static void add_sites(Context *context, SearchFolders *places, const char *prefix) {
    if (!may_search(prefix))
        return;
    Names sites = paths_matching(context, prefix, "{lib,lib64,local/lib}/python3*/{site,dist}-packages");
    VEC_EACH (site, &sites)
        add_site(context, places, *site);
}

// The environment whose packages a virtual one sees too, or NULL.
static const char *base_of(Context *context, const char *prefix) {
    static const char home[] = "\nhome = ";
    const char *path = path_in(context, prefix, "pyvenv.cfg");
    if (access(path, R_OK) != 0)
        return NULL;
    char *settings = format_string(context, "\n%s", (char *)file_read(context, path, SETTINGS_BYTES).data);
    char *line = strstr(settings, home);
    if (!line || !strstr(settings, "\ninclude-system-site-packages = true"))
        return NULL;
    line += strlen(home);
    return path_folder(context, strsep(&line, "\n"));
}

static void add_prefix(Context *context, SearchFolders *places, const char *prefix) {
    if (!may_search(prefix))
        return;
    add_sites(context, places, prefix);
    add_sites(context, places, base_of(context, prefix));
    VEC_PUSH(context, places, (SearchFolder){path_in(context, prefix, "lib64"), false});
    VEC_PUSH(context, places, (SearchFolder){path_in(context, prefix, "lib"), false});
}

// The program or the library that holds this code.
static const char *own_file(Context *context) {
    static const char anchor;
    struct link_map *object = NULL;
    if (!dladdr1(&anchor, &(Dl_info){0}, (void **)&object, RTLD_DL_LINKMAP) || object->l_name[0])
        return object ? object->l_name : "";
    char *program = realpath("/proc/self/exe", NULL);
    defer(context, free, program);
    return program ? program : "";
}

// As in PREFIX/bin/shardc, PREFIX/lib/libshardc.so and SITE/shardc/libshardc.so. `pip install --target SITE`
// makes SITE/bin/shardc.
static void add_own(Context *context, SearchFolders *places) {
    const char *file = own_file(context), *folder = path_folder(context, file),
               *root = path_folder(context, folder);
    bool is_command = ends_with(folder, "/bin");
    if (is_command ? paths_matching(context, root, "shardc/libshardc.so").count
                   : ends_with(file, "/shardc/libshardc.so"))
        add_site(context, places, root);
    else if (is_command || ends_with(folder, "/lib") || ends_with(folder, "/lib64"))
        add_prefix(context, places, root);
}

SearchFolders environments_in_use(Context *context) {
    SearchFolders places = {0};
    Names sites = variable_entries(context, "SHARDC_SITE_PACKAGES");
    VEC_EACH (site, &sites)
        add_site(context, &places, *site);
    sites = variable_entries(context, "PYTHONPATH");
    VEC_EACH (site, &sites)
        if (!folder_is_same(*site, "."))
            add_site(context, &places, *site);
    add_own(context, &places);
    add_prefix(context, &places, secure_getenv("VIRTUAL_ENV"));
    add_prefix(context, &places, secure_getenv("CONDA_PREFIX"));
    return places;
}

SearchFolders other_environments(Context *context) {
    SearchFolders places = {0};
    static const char *const toolkits[] = {"CUDA_HOME", "CUDA_PATH", "NCCL_HOME"};
    for (int i = 0; i < COUNT_OF(toolkits); i++)
        add_prefix(context, &places, secure_getenv(toolkits[i]));
    add_prefix(context, &places, "/usr/local/cuda");
    const char *home = secure_getenv("HOME");
    add_sites(context, &places, may_search(home) ? path_in(context, home, ".local") : NULL);
    Names commands = variable_entries(context, "PATH");
    VEC_EACH (folder, &commands)
        if (access(path_in(context, *folder, "python3"), X_OK) == 0)
            add_sites(context, &places, path_folder(context, *folder));
    return places;
}
