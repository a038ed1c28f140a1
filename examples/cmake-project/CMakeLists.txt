# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
cmake_minimum_required(VERSION 3.16)
project(mailbox C)

find_package(MPI REQUIRED)
add_executable(mailbox mailbox.c)
target_link_libraries(mailbox MPI::MPI_C)

enable_testing()
add_test(NAME mailbox
         COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:mailbox>)
