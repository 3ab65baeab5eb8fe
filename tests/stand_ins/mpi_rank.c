/* Stands in for trtllm-llmapi-launch: every task joins MPI, and rank 0 alone runs the command. */
#include <mpi.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, one = 1, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d counts %d\n", rank, size, sum);
    fflush(stdout);
    if (rank != 0) {
        pause();
    } else if (fork() == 0) {
        execvp(argv[1], argv + 1);
    }
    wait(NULL);
    return 1;
}
