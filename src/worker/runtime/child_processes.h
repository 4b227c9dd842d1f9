#pragma once

// The worker's part in Policy.processes. The host relies on none of it.
namespace stepbox::worker {

// In a new worker: a child that the code forks will hold no link to the host.
void unlink_forked_children();

// A checkpoint's fork keeps the link.
void mark_forks_as_checkpoints(bool marked);

// These keep the code's Popen objects true across a rollback or a fork.
void before_checkpoint();
void after_promotion();

}  // namespace stepbox::worker
