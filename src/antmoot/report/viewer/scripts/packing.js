// Decodes the output of `compress_result`.

function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

async function decompressResult(block) {
  const [result, trace] = await Promise.all(JSON.parse(block.textContent).map(inflate));
  return { ...result, trace };
}
