#include "distributed/launch/rank_info.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "core/error.hpp"

namespace headrace {
namespace {

using EnvironmentVariables = std::map<std::string, std::string>;

std::optional<RankInfo> detect_rank_info(EnvironmentVariables variables,
                                         const EnvironmentVariables& defaults = {}) {
  variables.insert(defaults.begin(), defaults.end());
  struct EnvironmentGuard {
    const EnvironmentVariables& variables;
    ~EnvironmentGuard() {
      for (const auto& entry : variables) unsetenv(entry.first.c_str());
    }
  } guard{variables};
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  return read_rank_info_from_environment();
}

const EnvironmentVariables srun_environment{{"SLURM_JOB_ID", "812"},
                                            {"SLURM_STEP_ID", "0"},
                                            {"SLURM_STEP_NUM_TASKS", "8"},
                                            {"SLURM_STEP_TASKS_PER_NODE", "4(x2)"},
                                            {"SLURM_PROCID", "6"},
                                            {"SLURM_LOCALID", "2"},
                                            {"SLURM_STEP_NODELIST", "gpu[07,09]"}};

TEST(RankInfo, FindsFirstHostOfSlurmNodeList) {
  EXPECT_EQ(parse_first_host("node1"), "node1");
  EXPECT_EQ(parse_first_host("a,b[1-2]"), "a");
  EXPECT_EQ(parse_first_host("gpu-a[03-05,09],login"), "gpu-a03");
  EXPECT_EQ(parse_first_host("rack[1,2]-node[007-9].ib"), "rack1-node007.ib");
}

TEST(RankInfo, ReadsMultiNodeSrunEnvironment) {
  const RankInfo rank_info = detect_rank_info(srun_environment).value();
  EXPECT_EQ(
      std::tuple(rank_info.rank, rank_info.world_size, rank_info.local_rank, rank_info.local_world_size),
      std::tuple(6, 8, 2, 4));
  EXPECT_EQ(rank_info.master_address, "gpu07");
  EXPECT_EQ(rank_info.master_port, detect_rank_info({{"SLURM_PROCID", "0"}}, srun_environment)->master_port);
  EXPECT_NE(rank_info.master_port,
            detect_rank_info({{"SLURM_JOB_ID", "813"}}, srun_environment)->master_port);
  EXPECT_NE(rank_info.master_port, detect_rank_info({{"SLURM_STEP_ID", "1"}}, srun_environment)->master_port);
}

TEST(RankInfo, InteractiveSlurmShellIsSingleProcess) {
  EXPECT_FALSE(detect_rank_info({{"SLURM_STEP_ID", "4294967290"}}, srun_environment));
}

TEST(RankInfo, SrunPtyShellIsSingleProcessButItsStepsAreNot) {
  const EnvironmentVariables pty_environment{{"SLURM_PTY_PORT", "40000"}, {"SLURM_PROCID", "0"}};
  EXPECT_FALSE(detect_rank_info(pty_environment, srun_environment));
  EnvironmentVariables task_environment = pty_environment;
  task_environment["SLURM_TASK_PID"] = std::to_string(getpid());
  EXPECT_EQ(detect_rank_info(task_environment, srun_environment)->world_size, 8);
}

TEST(RankInfo, BatchScriptWithMasterAddressIsSingleProcess) {
  EXPECT_FALSE(detect_rank_info({{"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}, {"MASTER_ADDR", "head"}}));
}

TEST(RankInfo, ReadsMpirunEnvironmentAndRequiresMasterAddress) {
  const EnvironmentVariables master_environment{{"MASTER_ADDR", "head"}, {"MASTER_PORT", "5"}};
  for (const EnvironmentVariables& mpirun_environment :
       {EnvironmentVariables{{"OMPI_COMM_WORLD_SIZE", "8"},
                             {"OMPI_COMM_WORLD_RANK", "5"},
                             {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                             {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}},
        EnvironmentVariables{
            {"PMI_SIZE", "8"}, {"PMI_RANK", "5"}, {"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "4"}}}) {
    const RankInfo rank_info = detect_rank_info(mpirun_environment, master_environment).value();
    EXPECT_EQ(
        std::tuple(rank_info.rank, rank_info.world_size, rank_info.local_rank, rank_info.local_world_size),
        std::tuple(5, 8, 1, 4));
    EXPECT_THROW(detect_rank_info(mpirun_environment), InputError);
  }
}

TEST(RankInfo, TorchrunTakesPrecedenceOverSrun) {
  EXPECT_FALSE(detect_rank_info({{"RANK", "0"}, {"WORLD_SIZE", "1"}}, srun_environment));
  const EnvironmentVariables torchrun_environment{
      {"RANK", "17"}, {"WORLD_SIZE", "32"}, {"MASTER_ADDR", "head"}, {"MASTER_PORT", "5"}};
  EXPECT_EQ(detect_rank_info(torchrun_environment, srun_environment)->rank, 17);
  EXPECT_THROW(detect_rank_info({{"RANK", "32"}}, torchrun_environment), InputError);
}

}  // namespace
}  // namespace headrace
