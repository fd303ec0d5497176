sparkinfer_component(split
  SOURCES composite.cpp member.cpp mpi.cpp mpi_team.cpp nccl.cpp rank.cpp relay.cpp share.cpp
          thread_team.cpp
  LINK sparkinfer_exec)
