#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "host/workspace/session_files.h"
#include "sys/file_content.h"
#include "sys/tree.h"

namespace stepbox::host {
namespace {

namespace fs = std::filesystem;
using Kind = FileChange::Kind;
using Picture = std::map<std::string, std::string>;

constexpr std::uint64_t kMiB = 1 << 20;

void fill(const fs::path& path, const std::string& text) { std::ofstream(path) << text; }

std::string content(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// Each path's type, mode and content, and which paths are one file.
Picture picture_of(const fs::path& root) {
  std::map<std::string, sys::FileStatus> statuses;
  for (const auto& item : fs::recursive_directory_iterator(root)) {
    statuses[item.path().lexically_relative(root)] = *sys::status_at(AT_FDCWD, item.path().c_str());
  }
  Picture picture;
  std::map<sys::FileId, std::string> first_names;
  for (const auto& [path, status] : statuses) {
    std::string& text = picture[path] = std::to_string(status.mode) + " ";
    text += first_names.try_emplace(status.id, path).first->second + " ";
    if (status.is_file()) text += std::to_string(status.modified) + " " + content(root / path);
    if (S_ISLNK(status.mode)) text += fs::read_symlink(root / path);
  }
  return picture;
}

// Most of these fail, as the paths are taken at random. None follows a link.
void change_at_random(const fs::path& root, std::mt19937& random) {
  const auto any_path = [&] {
    fs::path path = root;
    do {
      path /= std::string(1, static_cast<char>('a' + random() % 3));
    } while (fs::is_directory(fs::symlink_status(path)) && random() % 3 != 0);
    return path;
  };
  const fs::path one = any_path();
  const fs::path two = any_path();
  const auto open = [&](int flags) {
    return sys::Fd(::open(one.c_str(), flags | O_RDWR | O_NOFOLLOW | O_NONBLOCK, 0640));
  };
  const std::string text = std::to_string(1000 + random() % 9000);
  std::error_code ignored;
  switch (random() % 14) {
    case 0:
    case 1:
    case 2:
      sys::write_at(open(O_CREAT).get(), text, random() % 2 * 4);
      break;
    case 3:
      std::ignore = ::ftruncate(open(0).get(), static_cast<off_t>(random() % 3 * 4));
      break;
    case 4:
    case 5:
      fs::rename(one, two, ignored);
      break;
    case 6:
    case 7:
      std::ignore = ::link(one.c_str(), two.c_str());
      break;
    case 8:
      fs::remove_all(one, ignored);
      break;
    case 9:
    case 10:
      ::mkdir(one.c_str(), 0750);
      break;
    case 11:
      std::ignore = random() % 2 == 0 ? ::mkfifo(one.c_str(), 0600)
                                      : ::symlink((root / "../outside").c_str(), one.c_str());
      break;
    case 12:
      ::fchmod(open(0).get(), 0600 | (random() % 2 * 0111));
      break;
    default:
      const sys::Fd file = open(0);
      if (const auto status = sys::status_of(file.get()); !status || status->size == 0) break;
      void* memory = ::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
      if (memory == MAP_FAILED) break;
      ++*static_cast<unsigned char*>(memory);
      ::munmap(memory, 1);
  }
}

class Files : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "stepbox-files-XXXXXX";
    ASSERT_NE(::mkdtemp(pattern.data()), nullptr);
    base_ = fs::canonical(pattern);
    root_ = base_ / "root";
    fs::create_directory(root_);
    fs::create_directory(base_ / "outside");
    fill(base_ / "outside/a", "untouched");
    outside_ = picture_of(base_ / "outside");
  }
  void TearDown() override {
    EXPECT_EQ(picture_of(base_ / "outside"), outside_);
    EXPECT_TRUE(sys::remove_tree(base_));
  }

  std::shared_ptr<TrackedFolder> track(FileIndex::Capacity capacity = {}) const {
    return std::make_shared<TrackedFolder>(RootFolder(root_), capacity);
  }

  CopyStore::MakeFolder make_folder() {
    return [this] {
      const fs::path folder = base_ / ("copies" + std::to_string(++folders_made_));
      fs::create_directory(folder);
      return folder.string();
    };
  }

  SessionFiles session(std::shared_ptr<TrackedFolder> folder, RollbackScope scope,
                       std::uint64_t budget = 64 * kMiB) {
    return {std::move(folder), {.scope = scope, .budget = budget, .make_folder = make_folder()}};
  }

  void check_random_steps(FileIndex::Capacity capacity, unsigned steps) {
    SessionFiles files = session(track(capacity), RollbackScope::kAll);
    for (unsigned seed = 0; seed < steps; ++seed) {
      std::mt19937 random(seed);
      if (random() % 4 == 0) change_at_random(root_, random);
      const Picture before = picture_of(root_);
      files.begin({});
      for (auto count = random() % 12; count > 0; --count) change_at_random(root_, random);
      if (random() % 2 == 0) {
        files.end();
        if (random() % 2 == 0) files.save_in_pause({});
        continue;
      }
      ASSERT_EQ(files.restore({}).failures, Failures{}) << seed;
      ASSERT_EQ(picture_of(root_), before) << seed;
      ASSERT_EQ(files.end().count, 0U) << seed;
    }
  }

  void check_kept_moments(FileIndex::Capacity capacity, unsigned turns) {
    WorkspaceRollback files(track(capacity), make_folder(), 64 * kMiB);
    std::map<std::uint64_t, Picture> kept;
    for (unsigned seed = 1; seed <= turns; ++seed) {
      std::mt19937 random(seed);
      for (auto count = random() % 6; count > 0; --count) change_at_random(root_, random);
      if (kept.empty() || (kept.size() < 6 && random() % 3 == 0)) {
        files->save(false);
        files->keep(seed);
        kept[seed] = picture_of(root_);
        continue;
      }
      const auto one = std::next(kept.begin(), static_cast<std::ptrdiff_t>(random() % kept.size()));
      if (random() % 4 == 0) {
        files->discard(one->first);
        kept.erase(one);
        continue;
      }
      ASSERT_EQ(files->restore_kept(one->first, {.spares_others = false}).failures, Failures{})
          << seed;
      ASSERT_EQ(picture_of(root_), one->second) << seed;
    }
  }

  fs::path base_;
  fs::path root_;
  Picture outside_;
  int folders_made_ = 0;
};

TEST_F(Files, RandomStepsAreUndone) { check_random_steps({}, 1000); }

TEST_F(Files, RandomStepsAreUndoneWithoutWatches) {
  check_random_steps({.watched_folders = 0}, 250);
}

TEST_F(Files, AWriteThroughALinkThatHasGoneIsSavedAndUndone) {
  for (int i = 0; i < 300; ++i) fill(root_ / std::to_string(i), "old");
  SessionFiles files = session(track(), RollbackScope::kAll);
  const auto write_unseen = [&](const std::string& text) {
    files.begin({});
    fs::create_hard_link(root_ / "7", root_ / "link");
    fill(root_ / "link", text);
    fs::remove(root_ / "link");
  };
  write_unseen("new");
  files.end();
  write_unseen("bad");
  files.restore({});
  EXPECT_EQ(content(root_ / "7"), "new");
}

TEST_F(Files, LostEventsAreMadeUpFor) {
  fill(root_ / "quiet", "old");
  SessionFiles files = session(track(), RollbackScope::kOpenFiles);
  files.begin({});
  std::array streams{std::ofstream(root_ / "a"), std::ofstream(root_ / "b")};
  for (unsigned i = 0; i < 20'000; ++i) streams[i % 2] << 'x' << std::flush;
  fill(root_ / "quiet", "new");
  const std::vector<FileChange> expected{
      {"a", Kind::kCreated, 10'000}, {"b", Kind::kCreated, 10'000}, {"quiet", Kind::kModified, 3}};
  EXPECT_EQ(files.end().listed, expected);
}

TEST_F(Files, MoreFilesThanTheIndexHoldsAreRemoved) {
  fs::create_directory(root_ / "old");
  fill(root_ / "old/file", "old");
  const Picture before = picture_of(root_);
  SessionFiles files = session(track({.entries = 20}), RollbackScope::kAll);
  files.begin({});
  fs::path deep = root_;
  for (int i = 0; i < 100; ++i) {
    fill(root_ / std::to_string(i), "");
    fill(root_ / "old" / std::to_string(i), "");
    fs::create_directory(deep /= "d");
  }
  fs::remove(root_ / "old/file");
  EXPECT_TRUE(files.restore({}).is_whole());
  EXPECT_EQ(picture_of(root_), before);
}

TEST_F(Files, FilesThatTheIndexNeverHeldAreNotTakenForNew) {
  for (int i = 0; i < 50; ++i) fill(root_ / std::to_string(i), "");
  SessionFiles files = session(track({.entries = 20}), RollbackScope::kAll);
  files.begin({});
  for (int i = 0; i < 40; ++i) fs::remove(root_ / std::to_string(i));
  EXPECT_EQ(files.restore({}).extent, Moment::Extent::kTooMany);
  EXPECT_EQ(picture_of(root_).size(), 10U);
}

TEST_F(Files, AFileTooLargeToCopyIsMovedBackOrNamed) {
  for (const char* name : {"moved", "changed", "replaced"}) {
    fill(root_ / name, std::string(kMiB, 'x'));
  }
  SessionFiles files = session(track(), RollbackScope::kAll, kMiB / 2);
  files.begin({});
  fs::rename(root_ / "moved", root_ / "elsewhere");
  fill(root_ / "changed", "new");
  fill(root_ / "other", "other");
  fs::rename(root_ / "other", root_ / "replaced");
  const Failures expected{{"changed", NotRestored::kTooLarge},
                          {"replaced", NotRestored::kTooLarge}};
  EXPECT_EQ(files.restore({}).failures, expected);
  EXPECT_EQ(fs::file_size(root_ / "moved"), kMiB);
  EXPECT_EQ(content(root_ / "replaced"), "other");
  EXPECT_EQ(picture_of(root_).size(), 3U);
}

TEST_F(Files, ADatabaseTooLargeToCopyKeepsItsJournal) {
  fill(root_ / "db", std::string(kMiB, 'x'));
  const sys::Fd database(::open((root_ / "db").c_str(), O_RDWR));
  SessionFiles files = session(track(), RollbackScope::kOpenFiles, kMiB / 2);
  files.begin({::getpid(), 1});
  fill(root_ / "db-journal", "what would undo the write");
  ASSERT_TRUE(sys::write_at(database.get(), "y", 0));
  const Restoration restoration = files.restore({.resumes = true});
  EXPECT_EQ(restoration.failures.at("db"), NotRestored::kTooLarge);
  EXPECT_TRUE(restoration.revoked.contains("db"));
  EXPECT_TRUE(fs::exists(root_ / "db-journal"));
}

TEST_F(Files, HolesCostNothing) {
  const sys::Fd file(::open((root_ / "sparse").c_str(), O_RDWR | O_CREAT, 0600));
  constexpr std::uint64_t kFar = kMiB * kMiB / 4;
  ASSERT_TRUE(sys::write_at(file.get(), "end", kFar));
  WorkspaceRollback snapshot(track(), make_folder(), kMiB);
  snapshot->save(false);
  ASSERT_TRUE(sys::write_at(file.get(), "bad", kFar) && sys::write_at(file.get(), "bad", kFar / 2));
  EXPECT_EQ(snapshot->restore({.spares_others = false}).failures, Failures{});
  std::string text(6, '?');
  sys::read_at(file.get(), std::span(text).first(3), kFar / 2);
  sys::read_at(file.get(), std::span(text).last(3), kFar);
  EXPECT_EQ(text, std::string("\0\0\0end", 6));
}

TEST_F(Files, ASnapshotIsPutBackManyTimesAndItsCopiesGoWithIt) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the cases must repeat.
  for (int i = 0; i < 100; ++i) change_at_random(root_, random);
  fill(root_ / "file", "text");
  const Picture before = picture_of(root_);
  {
    WorkspaceRollback snapshot(track(), make_folder(), kMiB);
    snapshot->save(false);
    for (int turn = 0; turn < 200; ++turn) {
      for (int i = 0; i < 8; ++i) change_at_random(root_, random);
      ASSERT_EQ(snapshot->restore({.spares_others = false}).failures, Failures{}) << turn;
      ASSERT_EQ(picture_of(root_), before) << turn;
      snapshot->save(false);
    }
    EXPECT_TRUE(fs::exists(base_ / "copies1"));
  }
  EXPECT_FALSE(fs::exists(base_ / "copies1"));
}

TEST_F(Files, KeptMomentsComeBackInAnyOrder) { check_kept_moments({}, 1500); }

TEST_F(Files, KeptMomentsComeBackWithoutWatches) {
  check_kept_moments({.watched_folders = 0}, 200);
}

TEST_F(Files, KeptMomentsShareWhatIsUnchangedAndFreeWhatIsTheirOwn) {
  const auto copies = [&] {
    return std::ranges::distance(fs::directory_iterator(base_ / "copies1"));
  };
  WorkspaceRollback files(track(), make_folder(), kMiB);
  fill(root_ / "same", "text");
  for (std::uint64_t number = 1; number <= 5; ++number) {
    fill(root_ / "edited", std::to_string(number));
    files->save(false);
    files->keep(number);
  }
  EXPECT_EQ(copies(), 6);
  for (const std::uint64_t number : {2, 4, 2})
    files->restore_kept(number, {.spares_others = false});
  files->save(false);
  EXPECT_EQ(copies(), 6);
  for (const std::uint64_t number : {3, 1, 5, 4}) files->discard(number);
  EXPECT_EQ(copies(), 2);
}

TEST_F(Files, WhatChangedDuringAnotherSessionsStepIsSpared) {
  const auto folder = track();
  SessionFiles ours = session(folder, RollbackScope::kAll);
  SessionFiles theirs = session(folder, RollbackScope::kOpenFiles);
  ours.begin({});
  fill(root_ / "early", "");
  theirs.begin({});
  fill(root_ / "theirs", "");
  EXPECT_EQ(theirs.end().count, 1U);
  fill(root_ / "late", "");
  EXPECT_EQ(ours.restore({}).failures, (Failures{{"theirs", NotRestored::kShared}}));
  EXPECT_EQ(picture_of(root_).size(), 1U);
}

}  // namespace
}  // namespace stepbox::host
