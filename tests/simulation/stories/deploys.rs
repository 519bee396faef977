//! Which version of an agent from code is current, as its workers come and go.

use super::*;

#[test]
fn a_rollback_takes_over_after_half_a_minute_and_only_from_a_version_that_was_hosted() {
    tell(1, layout(1, 2), Losses::None, async |world| {
        let stand_by = async |description| world.put(description, true).await.current_version;
        assert_eq!(stand_by("old").await, "", "it stores no agent anew");
        let (old, new) = (world.deploy("old").await, world.deploy("new").await);
        sleep(60 * SECOND).await;
        assert_eq!(stand_by("old").await, new, "the new one's workers have yet to come");

        let keeper = tokio::spawn(world.clone().keep_worker(0, new.clone()));
        assert_eq!(stand_by("new").await, new);
        sleep(60 * SECOND).await;
        assert_eq!(stand_by("old").await, new);

        keeper.abort();
        world.workers.lock().pop().unwrap().upgrade().unwrap().process.kill("worker crashes");
        sleep(25 * SECOND).await;
        assert_eq!(stand_by("old").await, new, "it may only be restarting");
        sleep(6 * SECOND).await;
        assert_eq!(stand_by("old").await, old);
        assert_eq!(stand_by("new").await, new, "it is back after all");
    });
}
