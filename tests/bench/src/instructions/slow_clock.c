/* Preloaded into PostgreSQL: the clock advances by a microsecond each time it is read. Code that
   depends on a transaction's age then does not notice how slow valgrind or the machine is. */
#include <sys/time.h>
#include <time.h>

int gettimeofday(struct timeval *now, void *zone) {
    static long long micros;
    (void)zone;
    if (micros == 0) {
        micros = (time(NULL) + 1) * 1000000LL;
    }
    micros++;
    now->tv_sec = micros / 1000000;
    now->tv_usec = micros % 1000000;
    return 0;
}
