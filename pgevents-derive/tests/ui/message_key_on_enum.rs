use pgevents::PgMessage;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, PgMessage)]
#[pg_message(topic = "orders", key = "order_id")]
enum Shipped {
    Whole { order_id: i64 },
}

fn main() {
    let _ = Shipped::TOPIC;
}
