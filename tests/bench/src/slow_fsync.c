/* Preloaded into PostgreSQL: every WAL flush takes MICROS microseconds instead of the disk's time. */
#include <errno.h>
#include <time.h>

int fdatasync(int fd) {
    struct timespec left = {0, MICROS * 1000};
    (void)fd;
    while (nanosleep(&left, &left) == -1 && errno == EINTR) {
    }
    return 0;
}
