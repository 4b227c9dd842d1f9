// Files through the C++ API.

#include <gtest/gtest.h>
#include <stepbox/stepbox.h>

namespace stepbox {
namespace {

TEST(ApiFiles, GoInAndOutAndComeBack) {
  Session session = Pool().session({.rollback_scope = RollbackScope::kAll});
  session.write_file("in/a", "text");
  const Result copied = session.run("import os, shutil\nshutil.copy('in/a', 'b')");
  EXPECT_EQ(copied.files, (std::vector<FileChange>{{"b", FileChange::Kind::kCreated, 4}}));
  EXPECT_EQ(session.run("os.remove('b'); os._exit(1)").state, State::kRolledBack);
  EXPECT_EQ(session.read_file("b"), "text");
  EXPECT_EQ(session.list_files(), (std::vector<std::string>{"b", "in/a"}));
  EXPECT_THROW(session.read_file("../b"), std::invalid_argument);
  EXPECT_THROW(session.read_file("missing"), std::filesystem::filesystem_error);
}

TEST(Shell, RunsCommandsAndKeepsTheirJobs) {
  Session session = Pool({.policy = {.shell = true}}).session();
  const Result line = session.exec(
      {.line = "cat; pwd; exit $CODE", .input = "in", .folder = "/", .env = {{"CODE", "3"}}});
  EXPECT_EQ(line.standard_output, "in/\n");
  EXPECT_EQ(line.exit_code, 3);
  const std::string job = session.exec({"sleep 60 & printf $!"}).standard_output;
  EXPECT_EQ(session.exec({"sleep 60"}, {.timeout = 0.1}).error->kind, "timeout");
  EXPECT_TRUE(session.exec({std::vector<std::string>{"sh", "-c", "kill $0", job}}).ok());
  EXPECT_THROW(Pool().session().exec({"true"}), std::invalid_argument);
}

TEST(Checkpoints, BringBackVariablesFilesAndTools) {
  Session session =
      Pool().session({.tools = {{"version", [] { return 1; }}}, .limits = {.checkpoints = 1}});
  ASSERT_TRUE(session.run("n = 1").ok());
  Checkpoint checkpoint = session.checkpoint();
  EXPECT_THROW(std::ignore = session.checkpoint(), std::invalid_argument);
  session.write_file("new", "text");
  session.set_tools({{"version", [] { return 2; }}});
  ASSERT_TRUE(session.run("n = 2").ok());
  EXPECT_TRUE(session.restore(checkpoint).empty());
  EXPECT_EQ(session.run("(n, version())").value.repr(), "(1, 1)");
  EXPECT_TRUE(session.list_files().empty());
  EXPECT_THROW(session.fork().restore(checkpoint), std::invalid_argument);
  checkpoint.discard();
  EXPECT_THROW(session.restore(checkpoint), std::invalid_argument);
  checkpoint = session.checkpoint();
}

}  // namespace
}  // namespace stepbox
