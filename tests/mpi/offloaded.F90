! SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
! Makes the same five collective calls as partner_of_fortran() in offload_cases.c. The macro MPIF_H,
! USE_MPI or USE_MPI_F08 selects the Fortran binding.
program offloaded
#if defined(USE_MPI_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  implicit none
#ifdef MPIF_H
  include 'mpif.h'
#endif
  integer :: rank, ranks, total, status, values(4)
  double precision :: real
  logical :: any

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)

  call MPI_Allreduce(rank + 1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, status)
  if (total /= ranks * (ranks + 1) / 2) error stop 'wrong sum of integers'
  real = rank + 0.5d0
  call MPI_Allreduce(MPI_IN_PLACE, real, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, status)
  if (real /= ranks * ranks / 2d0) error stop 'wrong sum in place'
  call MPI_Allreduce(rank == 1, any, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, status)
  if (.not. any) error stop 'wrong logical or'
  values = rank * [1, 2, 3, 4]
  call MPI_Bcast(values, 4, MPI_INTEGER, 1, MPI_COMM_WORLD, status)
  if (values(1) /= 1 .or. values(4) /= 4) error stop 'wrong broadcast'
  call MPI_Barrier(MPI_COMM_WORLD, status)

  call MPI_Finalize(status)
  print '(a)', 'checked'
end program
