/* A workload that does as its arguments say, in order:
 *   +N  take N MiB and write to it     -   give the last block back    w   write to the last block again
 *   sN  sleep N ms                     S   sleep until it is killed     xN  exit with status N
 *   fN  fork N children, which skip to after the next ";" or else end; the parent skips nothing
 *   F   fork, and let the parent exit at once                           t   ignore SIGTERM
 *   r   print "ready"                  @X  append the line X to $MEMFIT_EVENTS
 *   mX  map the file X and read it     MX  the same, and write to it    L   lock the last block in RAM
 *   aN  take N MiB of shared memory    q   exit with 0 on SIGTERM
 * A ";" makes the parent sleep until it is killed.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void leave(int signal) { _exit(0); }

int main(int count, char **words) {
    char *block = NULL;
    size_t size = 0;
    alarm(120); /* No failed test leaves it behind for long. */
    for (int i = 1; i < count; i++) {
        long number = atol(words[i] + 1);
        switch (words[i][0]) {
        case '+': case 'a':
            size = (size_t)number << 20;
            block = mmap(NULL, size, PROT_READ | PROT_WRITE, (words[i][0] == 'a' ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS, -1, 0);
            /* fall through */
        case 'w': memset(block, i, size); break;
        case 'm': case 'M': {
            int writes = words[i][0] == 'M', file = open(words[i] + 1, writes ? O_RDWR : O_RDONLY);
            size = lseek(file, 0, SEEK_END);
            block = mmap(NULL, size, PROT_READ | (writes ? PROT_WRITE : 0), MAP_SHARED, file, 0);
            close(file);
            for (size_t at = 0; at < size; at += 4096) writes ? block[at] = 1 : ((volatile char *)block)[at];
            break;
        }
        case 'L': mlock(block, size); break;
        case 'q': signal(SIGTERM, leave); break;
        case '-': munmap(block, size); break;
        case 's': usleep(number * 1000); break;
        case 'S': case ';': for (;;) pause();
        case 'x': _exit(number);
        case 't': signal(SIGTERM, SIG_IGN); break;
        case 'r': write(1, "ready\n", 6); break;
        case 'F': if (fork()) _exit(0); alarm(120); break;
        case 'f':
            while (number--) {
                if (fork()) continue;
                alarm(120);
                while (i < count && words[i][0] != ';') i++;
                break;
            }
            break;
        case '@': {
            FILE *events = fopen(getenv("MEMFIT_EVENTS"), "a");
            fprintf(events, "%s\n", words[i] + 1);
            fclose(events);
        }
        }
    }
    return 0;
}
