decompressResult(getById("result")).then(mountViewer(getById("viewer")));
