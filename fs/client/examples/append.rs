//! Appends a line to a file, and reads it back from the offset at which it landed.
//!
//!     cargo run -p cairn-client --example append -- CLUSTER_FILE /events.log 'a line'

use cairn_client::Client;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [cluster_file, path, line] = &arguments[..] else {
        return Err("usage: append CLUSTER_FILE PATH LINE".into());
    };
    let file = Client::connect(cluster_file).await?.create(path).await?;
    let record = format!("{line}\n");
    let offset = file.append(record.as_bytes()).await?;
    file.sync().await?;
    print!("at {offset}: {}", String::from_utf8_lossy(&file.read(offset, record.len()).await?));
    Ok(())
}
