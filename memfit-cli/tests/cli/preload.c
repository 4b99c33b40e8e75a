/* Calls that PyTorch and Python make, and no shell does. Each line of output must be the same in a trial. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* As in Rust's tempfile crate, the call is made from this program's own code. */
static long raw_rename(const char *from, const char *to) {
#if defined(__x86_64__)
    long result;
    register const char *fourth __asm__("r10") = to;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(SYS_renameat), "D"(AT_FDCWD), "S"(from), "d"(AT_FDCWD), "r"(fourth)
                     : "rcx", "r11", "memory");
#else
    register long result __asm__("x0") = AT_FDCWD, third __asm__("x2") = AT_FDCWD;
    register const char *second __asm__("x1") = from, *fourth __asm__("x3") = to;
    register long number __asm__("x8") = SYS_renameat;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(second), "r"(third), "r"(fourth), "r"(number) : "memory");
#endif
    return result;
}

static void save_as_safetensors_does(void) {
    close(open("keep/.tmpAbc123", O_RDWR | O_CREAT | O_EXCL, 0644));
    printf("renamed: %ld\n", raw_rename("keep/.tmpAbc123", "keep/k"));
    printf("again: %ld\n", raw_rename("keep/.tmpAbc123", "keep/k"));
}

static void share_with_a_child(void) {
    char name[32];
    sprintf(name, "/memfit-test-%d", getpid());
    sem_t *ready = sem_open(name, O_CREAT | O_EXCL, 0600, 0);
    printf("taken: %d\n", sem_open(name, O_CREAT | O_EXCL, 0600, 0) == SEM_FAILED && errno == EEXIST);
    int memory = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fork() == 0) {
        dprintf(shm_open(name, O_RDWR, 0), "shared");
        _exit(sem_post(sem_open(name, 0)));
    }
    wait(NULL);
    char text[8] = "";
    printf("posted: %d\n", sem_trywait(ready));
    printf("%.*s\n", (int)read(memory, text, sizeof text), text);
    printf("removed: %d %d %d\n", sem_close(ready), sem_unlink(name), shm_unlink(name));
}

static int count(DIR *folder) {
    int entries = 0;
    for (rewinddir(folder); readdir(folder);) entries++;
    return entries;
}

static void list_twice(void) {
    DIR *folder = opendir("keep");
    printf("entries: %d\n", count(folder));
    unlinkat(dirfd(folder), "gone", 0);
    printf("entries: %d\n", count(folder));
    closedir(folder);
}

int main(void) {
    errno = 0;
    close(creat("new", 0644));
    printf("errno after a success: %d\n", errno);
    printf("mode of a file that is open for reading: %d\n", fchmod(open("mode", O_RDONLY), 0600));
    printf("cut: %d\n", truncate("log", 3));
    printf("loaded: %d\n", *(int *)dlsym(dlopen("keep/new.so", RTLD_NOW), "answer"));
    save_as_safetensors_does();
    share_with_a_child();
    list_twice();
}
