use pgevents::PgMessage;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, PgMessage)]
#[pg_message(topic = "orders", key = "id")]
struct Shipped {
    order_id: i64,
}

fn main() {
    let _ = Shipped::TOPIC;
}
