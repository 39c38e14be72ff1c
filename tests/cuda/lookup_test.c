// Where NVRTC, cuBLASLt, NCCL and cuDNN are found. The simulator's libraries stand for those of the wheels.
#include "runtime/compile/compile.h"
#include "runtime/cuda/libraries.h"
#include "runtime/device.h"
#include "support/file.h"
#include "tests/cli/spawn.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEXT(...) format_string(test_context, __VA_ARGS__)
#define SIMULATOR BUILD_FOLDER "/gpusim"
#define PACKAGES "/lib/python3.12/site-packages"

// Gives its whole path, with the folders above it made.
static const char *place_for(const char *name) {
    char *path = TEXT("%s", scratch_path(name));
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return path;
}

static void plant(const char *library, const char *name) {
    ck_assert_int_eq(symlink(TEXT(SIMULATOR "/lib%s.so", library), place_for(name)), 0);
}

static const char *copy(const char *from, const char *name) {
    const char *path = place_for(name);
    file_write(test_context, path, file_read(test_context, from, 1 << 30));
    ck_assert_int_eq(chmod(path, 0700), 0);
    return path;
}

static const char *const LIBRARIES[] = {"nvrtc", "cublasLt", "nccl"};
static const char *const WHEEL_FILES[][3] = {
    {"cuda_nvrtc/lib/libnvrtc.so.12", "cublas/lib/libcublasLt.so.12", "nccl/lib/libnccl.so.2"},
    {"cu13/lib/libnvrtc.so.13", "cu13/lib/libcublasLt.so.13", "nccl/lib/libnccl.so.2"},
};

static const char *wheel_file(const char *site, int major, int library) {
    return TEXT("%s/nvidia/%s", site, WHEEL_FILES[major - 12][library]);
}

static void install(const char *site, int major) {
    for (int i = 0; i < COUNT_OF(LIBRARIES); i++)
        if (!path_exists(scratch_path(wheel_file(site, major, i))))
            plant(LIBRARIES[i], wheel_file(site, major, i));
}

static void assert_wheels(const char *report, const char *site, int major) {
    for (int i = 0; i < COUNT_OF(LIBRARIES); i++)
        assert_contains(report, TEXT("(%s)", scratch_path(wheel_file(site, major, i))));
}

static void set_path(const char *variable, const char *name) {
    setenv(variable, scratch_path(name), true);
}

// With a driver, and no environment of the user's.
static void start_bare(void) {
    static const char *const variables[] = {"VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH",
                                            "SHARDC_SITE_PACKAGES"};
    for (int i = 0; i < COUNT_OF(variables); i++)
        unsetenv(variables[i]);
    plant("cuda", "driver/libcuda.so.1");
    set_path("LD_LIBRARY_PATH", "driver");
    setenv("GPUSIM_DRIVER", "13000", true);
}

static const char *doctor(void) {
    return EXPECT(0, "doctor").out;
}

TEST(the_wheels_of_an_active_environment_are_found) {
    static const char *const variables[] = {"VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH",
                                            "SHARDC_SITE_PACKAGES"};
    start_bare();
    int major = 12 + _i % 2, variable = _i / 2;
    install("my [env]*" PACKAGES, major);
    set_path(variables[variable], variable < 2 ? "my [env]*" : "my [env]*" PACKAGES);
    assert_wheels(doctor(), "my [env]*" PACKAGES, major);
}

TEST(the_command_prefers_the_wheels_that_it_was_installed_with) {
    start_bare();
    install("active" PACKAGES, 13);
    set_path("VIRTUAL_ENV", "active");
    const char *site = _i ? "own" : "own" PACKAGES; // or as after pip install --target
    install(site, 12);
    file_write(test_context, place_for(TEXT("%s/shardc/libshardc.so", site)), (Bytes){"", 0});
    ck_assert_int_eq(symlink(copy(BUILD_FOLDER "/shardc", "own/bin/shardc"), scratch_path("link")), 0);
    assert_wheels(EXPECT(0, "doctor", .program = scratch_path("link")).out, site, 12);
}

TEST(a_virtual_environment_may_see_the_wheels_of_its_base) {
    start_bare();
    install("base" PACKAGES, 13);
    place_for("env/pyvenv.cfg");
    scratch_file("env/pyvenv.cfg", TEXT("home = %s\ninclude-system-site-packages = %s\n",
                                        scratch_path("base/bin"), _i ? "true" : "false"));
    set_path("VIRTUAL_ENV", "env");
    ck_assert((strstr(doctor(), "/base/lib/") != NULL) == _i);
}

TEST(the_libraries_of_a_conda_environment_are_found) {
    start_bare();
    plant("nvrtc", "env/lib/libnvrtc.so.12");
    set_path("CONDA_PREFIX", "env");
    assert_contains(doctor(), scratch_path("env/lib/libnvrtc.so.12"));
}

TEST(the_latest_cuda_that_the_driver_and_the_gpu_support_is_taken) {
    start_bare();
    install("site", 12);
    install("site", 13);
    set_path("SHARDC_SITE_PACKAGES", "site");
    assert_wheels(doctor(), "site", 13);
    assert_contains(EXPECT(0, "doctor", "GPUSIM_ARCH=sm_70").out, wheel_file("site", 12, 1));
    setenv("GPUSIM_DRIVER", "12020", true);
    const char *report = doctor();
    assert_wheels(report, "site", 12);
    assert_contains(report, "driver for CUDA 12.2");
    assert_contains(EXPECT(0, "doctor", "GPUSIM_DRIVER=11080").out, "supports only CUDA 11.8; install");
}

TEST(nccl_for_a_later_cuda_than_the_drivers_is_passed_over) {
    start_bare();
    setenv("GPUSIM_DRIVER", "12080", true);
    install("new", 13);
    place_for("new/nvidia_nccl_cu13-2.28.9.dist-info/RECORD");
    install("old", 12);
    setenv("SHARDC_SITE_PACKAGES", TEXT("%s:%s", scratch_path("new"), scratch_path("old")), true);
    assert_wheels(doctor(), "old", 12);
    // Either wheel may have been installed over the other.
    const char *record = "new/nvidia_nccl_cu12-2.28.9.dist-info/RECORD";
    place_for(record);
    scratch_file(record, "nvidia/nccl/lib/libnccl.so.2,sha256=x,1\r\n");
    assert_wheels(doctor(), "old", 12);
    size_t bytes = file_read(test_context, SIMULATOR "/libnccl.so", 1 << 30).length;
    scratch_file(record, TEXT("nvidia/nccl/lib/libnccl.so.2,sha256=x,%zu\r\n", bytes));
    assert_contains(doctor(), wheel_file("new", 12, 2));
}

TEST(errors_give_the_wheel_for_the_driver) {
    start_bare();
    for (int i = 0; i < 2 * COUNT_OF(LIBRARIES); i++)
        file_write(test_context, place_for(wheel_file("site", 12 + i % 2, i / 2)), (Bytes){"damaged", 7});
    set_path("SHARDC_SITE_PACKAGES", "site");
    const char *report = doctor();
    assert_contains(report, wheel_file("site", 13, 0));
    assert_contains(report, "run `pip install 'nvidia-cuda-nvrtc==13.*'`");
    assert_contains(report, "run `pip install 'nvidia-cublas==13.*'`");
    assert_contains(report, "run `pip install 'nvidia-nccl-cu13'`");
    assert_contains(EXPECT(0, "doctor", "GPUSIM_DRIVER=12040").out,
                    "the driver supports only CUDA 12.4, so run `pip install 'nvidia-cublas-cu12'`");
}

TEST(the_linkers_path_comes_before_the_wheels) {
    start_bare();
    install("site", 13);
    set_path("SHARDC_SITE_PACKAGES", "site");
    plant("nvrtc", "toolkit/libnvrtc.so.12");
    assert_contains(EXPECT(0, "doctor", TEXT("LD_LIBRARY_PATH=%s", scratch_path("toolkit"))).out,
                    "/toolkit/libnvrtc.so.12");
    ck_assert_ptr_null(strstr(EXPECT(0, "doctor", "LD_LIBRARY_PATH=" SIMULATOR).out, "/site/"));
}

TEST(the_working_directory_and_shared_folders_are_not_searched) {
    start_bare();
    install(".", 13);
    install("env" PACKAGES, 13);
    install("shared", 13);
    ck_assert_int_eq(chmod(scratch_path("shared"), 01777), 0);
    setenv("VIRTUAL_ENV", "env", true);
    setenv("CONDA_PREFIX", "", true);
    setenv("PYTHONPATH", TEXT(":.:%s", scratch_path(".")), true);
    setenv("SHARDC_SITE_PACKAGES", TEXT(":.:%s", scratch_path("shared")), true);
    const char *report = doctor();
    ck_assert_msg(!strstr(report, "./nvidia/") && !strstr(report, "env/lib") &&
                      !strstr(report, "shared/nvidia"),
                  "%s", report);
}

static const char *loaded_nccl_path(void) {
    const char *path = NULL;
    nccl_version(nccl_load(test_context), &path);
    return path;
}

TEST(a_copy_that_the_program_has_loaded_is_used_unless_a_simulator_has_its_own) {
    start_bare();
    const char *loaded = copy(SIMULATOR "/libnccl.so", "torch/libnccl.so.2");
    ck_assert_ptr_nonnull(dlopen(loaded, RTLD_NOW));
    plant("nccl", "toolkit/libnccl.so.2");
    set_path("LD_LIBRARY_PATH", "toolkit");
    ck_assert_str_eq(loaded_nccl_path(), loaded);
    setenv("LD_LIBRARY_PATH", SIMULATOR, true);
    ck_assert_str_eq(loaded_nccl_path(), SIMULATOR "/libnccl.so.2");
}

TEST(nvrtcs_builtins_are_loaded_with_it) {
    start_bare();
    install("site", 13);
    const char *builtins = copy(SIMULATOR "/libnvrtc.so", "site/nvidia/cu13/lib/libnvrtc-builtins.so.13.0");
    set_path("SHARDC_SITE_PACKAGES", "site");
    assert_contains(nvrtc_describe(test_context), wheel_file("site", 13, 0));
    ck_assert_ptr_nonnull(dlopen(builtins, RTLD_NOW | RTLD_NOLOAD));
}

TEST(cudnn_comes_with_its_parts_and_must_suit_the_driver) {
    start_bare();
    install("site", 13);
    plant("cudnn", "site/nvidia/cudnn/lib/libcudnn.so.9");
    const char *part =
        copy(SIMULATOR "/libnccl.so", "site/nvidia/cudnn/lib/libcudnn_engines_precompiled.so.9");
    set_path("SHARDC_SITE_PACKAGES", "site");
    assert_contains(EXPECT(0, "doctor").out, "a part of cuDNN was not found");
    plant("cuda", "site/nvidia/cudnn/lib/libcudnn_graph.so.9");
    assert_contains(EXPECT(0, "doctor", "GPUSIM_DRIVER=12040").out,
                    "is for CUDA 13; run `pip install nvidia-cudnn-cu12`");
    assert_contains(EXPECT(0, "doctor", "GPUSIM_CUDNN=91002").out, "is older than 9.19");
    assert_contains(cuda_describe_cudnn(test_context), "site/nvidia/cudnn/lib/libcudnn.so.9)");
    ck_assert_ptr_nonnull(dlopen(part, RTLD_NOW | RTLD_NOLOAD));
    ck_assert_ptr_nonnull(dlopen(scratch_path(wheel_file("site", 13, 0)), RTLD_NOW | RTLD_NOLOAD));
}

static void compile_for_driver(Context *context, void *unused) {
    (void)unused;
    nvrtc_compile_for_driver(context, "", "sm_90");
}

TEST(an_nvrtc_that_is_too_new_for_the_driver_compiles_only_programs) {
    start_bare();
    setenv("GPUSIM_DRIVER", "12040", true);
    ck_assert_ptr_nonnull(dlopen(SIMULATOR "/libcuda.so.1", RTLD_NOW));
    install("site", 13);
    file_write(test_context, place_for(wheel_file("site", 12, 0)), (Bytes){"damaged", 7});
    set_path("SHARDC_SITE_PACKAGES", "site");
    assert_contains(thrown_by(compile_for_driver, NULL), "pip install 'nvidia-cuda-nvrtc-cu12'");
    ck_assert_uint_gt(nvrtc_compile(test_context, "", "sm_90").length, 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_wheels_of_an_active_environment_are_found, 0, 8);
    tcase_add_loop_test(tests, the_command_prefers_the_wheels_that_it_was_installed_with, 0, 2);
    tcase_add_loop_test(tests, a_virtual_environment_may_see_the_wheels_of_its_base, 0, 2);
    tcase_add_test(tests, the_libraries_of_a_conda_environment_are_found);
    tcase_add_test(tests, the_latest_cuda_that_the_driver_and_the_gpu_support_is_taken);
    tcase_add_test(tests, nccl_for_a_later_cuda_than_the_drivers_is_passed_over);
    tcase_add_test(tests, errors_give_the_wheel_for_the_driver);
    tcase_add_test(tests, the_linkers_path_comes_before_the_wheels);
    tcase_add_test(tests, the_working_directory_and_shared_folders_are_not_searched);
    tcase_add_test(tests, a_copy_that_the_program_has_loaded_is_used_unless_a_simulator_has_its_own);
    if (path_exists(SIMULATOR "/libcudnn.so.9"))
        tcase_add_test(tests, cudnn_comes_with_its_parts_and_must_suit_the_driver);
    tcase_add_test(tests, nvrtcs_builtins_are_loaded_with_it);
    tcase_add_test(tests, an_nvrtc_that_is_too_new_for_the_driver_compiles_only_programs);
}
