/* Counts, through MPI's profiling interface, what a process passes to the two calls that steps make. */

#include <mpi.h>
#include <time.h>

double meter_bytes, meter_seconds; /* the seconds are the processor's, spent inside the calls */

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void note(int count, MPI_Datatype type, double began) {
    int size;
    PMPI_Type_size(type, &size);
    meter_bytes += (double)count * size;
    meter_seconds += now() - began;
}

int MPI_Allreduce(const void *own, void *sum, int count, MPI_Datatype type, MPI_Op op, MPI_Comm ranks) {
    double began = now();
    int status = PMPI_Allreduce(own, sum, count, type, op, ranks);
    note(count, type, began);
    return status;
}

int MPI_Allgather(const void *own, int count, MPI_Datatype type, void *all, int each, MPI_Datatype all_type,
                  MPI_Comm ranks) {
    double began = now();
    int status = PMPI_Allgather(own, count, type, all, each, all_type, ranks);
    note(count, type, began);
    return status;
}
